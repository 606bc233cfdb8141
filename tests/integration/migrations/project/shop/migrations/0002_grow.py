from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"), ("auth", "0012_alter_user_first_name_max_length"))
    operations = (
        migrations.AlterField("Customer", "id", models.BigAutoField(primary_key=True)),
        migrations.AlterField("Customer", "credit", models.DecimalField(max_digits=10, decimal_places=3)),
        migrations.AlterField("Customer", "name", models.CharField(max_length=200)),
        migrations.AddField("Customer", "tier", models.CharField(max_length=10, default="basic")),
        migrations.RemoveField("Order", "fax"),
        migrations.DeleteModel("Coupon"),
    )
